package schemas

import (
	"cmp"
	"strings"
	"time"
)

// NamedPrefix starts an image that is one of its owner's named images.
const NamedPrefix = "named:"

// ImageName returns the NAME of an image that is written "named:NAME".
func ImageName(image string) (name string, named bool) { return strings.CutPrefix(image, NamedPrefix) }

// ImageSpec says what a named image is to be. It has one of the two fields.
type ImageSpec struct {
	Image   string `json:"image,omitempty" doc:"The name stands for this reference."`
	Sandbox string `json:"sandbox,omitempty" doc:"The name stands for this sandbox's image, with its files as they are now."`
}

// Validate returns a [*FieldError] for the first thing wrong with s.
func (s ImageSpec) Validate() error {
	if (s.Image == "") == (s.Sandbox == "") {
		return invalid("image", "give either image or sandbox")
	}
	return cmp.Or(checkImage(s.Image), VMSpec{Image: s.Image}.checkUploaded(), checkName("sandbox", s.Sandbox))
}

// ValidateImageName returns a [*FieldError] unless a named image can have that name.
func ValidateImageName(name string) error {
	if !ValidName(name) {
		return invalid("name", "%s cannot name an image: %s", quote(name), nameRule)
	}
	return nil
}

// Image is a named image.
type Image struct {
	Name      string    `json:"name" doc:"Tasks and sandboxes use it as named:NAME."`
	Owner     string    `json:"owner"`
	Image     string    `json:"image" doc:"The reference that it stands for, or that its files lie over."`
	Digest    string    `json:"digest,omitempty" doc:"What that reference led to, if there are files over it."`
	Sandbox   string    `json:"sandbox,omitempty" doc:"The sandbox whose files were committed."`
	Bytes     int64     `json:"bytes" doc:"The size of the committed files."`
	CreatedAt time.Time `json:"created_at" doc:"When the name was last set."`
}

// ImagePage is one page of a listing, newest image first.
type ImagePage struct {
	Images []Image `json:"images"`
	Next   string  `json:"next" doc:"The cursor of the next page; empty on the last."`
}
