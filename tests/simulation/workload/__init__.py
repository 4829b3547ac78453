"""What users and their jobs do, through the public interface."""
