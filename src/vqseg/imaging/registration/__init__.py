"""Find the transform between two scans."""
