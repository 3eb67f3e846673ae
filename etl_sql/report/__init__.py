"""Pictures of a project: the page that `docs` writes, and Mermaid."""
