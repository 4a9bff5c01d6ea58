"""What jaxctl is measured against. Each shares no code with it, and runs in its own process."""
