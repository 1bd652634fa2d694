# A model on vLLM, llama.cpp or another OpenAI-style server: model=vllm model.id=Qwen/Qwen3-8B
_target_: lmact.models.api.ApiModel
name: vllm
id: ???
provider: hosted_vllm
temperature: 0
max_tokens: 2048
# True for a base model: it continues a plain transcript, through the completions endpoint.
transcript: false
# Unless given: HOSTED_VLLM_API_BASE, or else port 8000 of this machine.
api_base: null
