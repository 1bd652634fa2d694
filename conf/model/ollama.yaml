# A model on Ollama: model=ollama model.id=llama3.2:3b
_target_: lmact.models.api.ApiModel
name: ollama
id: ???
provider: ollama
temperature: 0
max_tokens: 2048
# Unless given: OLLAMA_API_BASE, or else port 11434 of this machine.
api_base: null
