# A vision model small enough for any laptop (510 MB). Try it with model.decoding=legal.
_target_: lmact.models.local.LocalModel
name: smolvlm
id: HuggingFaceTB/SmolVLM-256M-Instruct
revision: main
temperature: 0
max_tokens: 32
decoding: free
dtype: float32
split_images: false  # An image takes 67 tokens, not over 1,100.
device: auto
