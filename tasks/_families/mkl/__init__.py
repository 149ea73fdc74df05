"""The multiclass multiple kernel learning of Zien and Ong."""
