"""From a conversation to its tokens, its loss and a verdict."""
