# A text model small enough for any laptop (270 MB). Try it with model.decoding=legal.
_target_: lmact.models.local.LocalModel
name: smollm
id: HuggingFaceTB/SmolLM2-135M-Instruct
revision: main
adapter: null  # A peft folder, such as one of `lmact train`.
temperature: 0
max_tokens: 32
decoding: free
dtype: float32
device: auto
