"""The families of models. Each folder without a leading underscore holds one, and ``_base`` holds what they share."""
