"""The network, its layers and slots, and the editing and type inference that keep them consistent."""
