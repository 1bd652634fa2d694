# OpenAI's GPT-6 Luna, a small model that has a flex tier. Needs OPENAI_API_KEY.
_target_: lmact.models.api.ApiModel
name: gpt-luna
id: gpt-6-luna
# A reasoning model keeps its own temperature and gets 8,192 tokens.
temperature: null
max_tokens: 8192
reasoning_effort: null
api_base: null
# developers.openai.com/api/docs/guides/images-vision
limits:
  images: 1500
  request_bytes: 512_000_000
