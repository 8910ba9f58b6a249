"""Infrastructure that every other package may use. It imports no other part of dropscope.

Interface: `checksums`, `errors`, `files`, `messages`, `parallel`, `priority`, `progress`, `settings`, `statistics`,
`text`, `types`, `versioning`, `warnings`.
"""
