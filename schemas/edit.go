package schemas

// Edit replaces text in a file of a sandbox. It never matches or changes a secret's value.
type Edit struct {
	Old string `json:"old_text" doc:"The text to replace. It must occur exactly once, unless replace_all is set."`
	New string `json:"new_text" doc:"What to put in its place."`
	All bool   `json:"replace_all,omitempty"`
}

// EditResult is the outcome of an [Edit].
type EditResult struct {
	Replacements int `json:"replacements"`
}
