# Anthropic's Claude Sonnet 5.6. Needs ANTHROPIC_API_KEY.
_target_: lmact.models.api.ApiModel
name: claude-sonnet
id: claude-sonnet-5-6
# A reasoning model keeps its own temperature and gets 8,192 tokens.
temperature: null
max_tokens: 8192
reasoning_effort: null
api_base: null
# platform.claude.com/docs/en/build-with-claude/vision
limits:
  images: 600
  request_bytes: 32_000_000
