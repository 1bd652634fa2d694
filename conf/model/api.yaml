# Any model that litellm can call: model=api model.id=provider/model [model.api_base=URL]
_target_: lmact.models.api.ApiModel
name: api
id: ???
# For a reasoning model, the protocol asks for temperature null and max_tokens 8192.
temperature: 0
max_tokens: 2048
reasoning_effort: null
api_base: null
