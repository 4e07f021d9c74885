"""The entry points. Each parses its flags, and calls code of the layers below."""
