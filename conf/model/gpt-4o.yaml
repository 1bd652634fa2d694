# OpenAI's GPT-4o, a model of the paper, which is served until 14 January 2027.
# Needs OPENAI_API_KEY.
_target_: lmact.models.api.ApiModel
name: gpt-4o
id: gpt-4o-2024-08-06
temperature: 0
max_tokens: 2048
api_base: null
# developers.openai.com/api/docs/guides/images-vision
limits:
  images: 1500
  request_bytes: 512_000_000
