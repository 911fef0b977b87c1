"""Judge each reply: accept it, choose a remedy, or give up."""
