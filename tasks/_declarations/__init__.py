"""What a result is made of: the axes that set it, the measures that it records, and the key that identifies it."""
