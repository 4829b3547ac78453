"""Each framework's storage interface, translated onto the collections. Each is an extra."""
