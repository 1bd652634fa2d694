"""The pages of docs/reference/, each as a series of Markdown blocks."""
