"""The commands. Each imports its heavy parts only once its options have been accepted."""
