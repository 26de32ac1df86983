package asidescs

import (
	"bytes"
	"encoding/gob"
	"time"
)

// isUnreadableGob reports whether scs's default codec wrote data and can no longer
// read it, as when a deploy renames a type. scs would answer every request of that
// user with an error. Another codec's data gives no deadline, and is left alone.
func isUnreadableGob(data []byte) bool {
	var decoded struct {
		Deadline time.Time // comes first in the data, so it is set even if Values fails
		Values   map[string]any
	}
	err := gob.NewDecoder(bytes.NewReader(data)).Decode(&decoded)
	return err != nil && !decoded.Deadline.IsZero()
}
