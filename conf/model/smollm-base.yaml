# A base model small enough for any laptop (270 MB). It continues a plain transcript.
_target_: lmact.models.local.LocalModel
name: smollm-base
id: HuggingFaceTB/SmolLM2-135M
revision: main
adapter: null  # A peft folder, such as one of `lmact train`.
transcript: true
temperature: 0
max_tokens: 64
decoding: legal
dtype: float32
device: auto
