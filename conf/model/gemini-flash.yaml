# Google's Gemini 3.8 Flash. Needs GEMINI_API_KEY.
_target_: lmact.models.api.ApiModel
name: gemini-flash
id: gemini/gemini-3.8-flash
# A reasoning model keeps its own temperature and gets 8,192 tokens.
temperature: null
max_tokens: 8192
reasoning_effort: null
# 280 tokens an image, close to the paper's 258. The provider's default is 1,120.
image_detail: low
api_base: null
# ai.google.dev/gemini-api/docs/image-understanding (3,600 images, but 3,000 is also reported)
# and ai.google.dev/gemini-api/docs/file-input-methods
limits:
  images: 3000
  request_bytes: 100_000_000
# Dollars per million tokens and hour, which litellm lacks: ai.google.dev/gemini-api/docs/pricing
prices:
  cache_storage: 1.0
  # The introductory prices end, by the same page. This holds for the id under any preset.
  change:
    id: gemini/gemini-3.8-flash
    date: 2027-01-01
    input: 1.5
    output: 7.5
    cache_read: 0.15
