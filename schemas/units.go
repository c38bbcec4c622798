package schemas

import "time"

// Size is a number of bytes. It is written with a unit, such as "128MiB".
type Size int64

// Units of size.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

// Duration is a length of time. It is written with a unit, such as "90s".
type Duration time.Duration
