"""Other ways to say a layer that serve only TFLite. Every module here is found and imported."""
