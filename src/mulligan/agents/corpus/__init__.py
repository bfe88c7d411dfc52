"""Components shared by all agents for corpus tasks."""
