"""What a node does: find due work, lease it, run it, commit it."""
