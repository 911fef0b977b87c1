"""What a server with no parser leaves in the text: traces, calls and wrappers, by model family."""
