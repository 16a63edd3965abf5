"""Local and global descriptors."""
