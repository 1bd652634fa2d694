# Any Hugging Face chat, vision or base model, run in this process. See docs/local-models.md.
_target_: lmact.models.local.LocalModel
name: hf
id: ???  # A name on the Hub, or a folder.
revision: main
adapter: null  # A peft folder, such as one of `lmact train`.
temperature: 0
max_tokens: 2048
decoding: free  # `legal` picks the likeliest legal action.
dtype: auto
split_images: true
chat_template_kwargs: {}  # Such as {enable_thinking: false}. See docs/prompts.md.
transcript: false  # True for a base model that comes with a chat template all the same.
device: auto
