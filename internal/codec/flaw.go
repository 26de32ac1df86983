package codec

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/fxamacker/cbor/v2"
)

// maxPath is how many steps of a path an error shows.
const maxPath = 12

// A flaw says where in a value something is wrong. It never shows the value.
type flaw struct {
	steps   []string // innermost first
	field   string   // the path as [Plan.Differences] gives it
	problem string
	cause   error // for errors.Is; its text may quote the value
}

func (f *flaw) path() string {
	steps := slices.Clone(f.steps)
	slices.Reverse(steps)
	if len(steps) > maxPath {
		steps = append(steps[:maxPath], "...")
	}
	return strings.Join(steps, "")
}

func (f *flaw) Error() string { return strings.TrimSpace(f.path() + " " + f.problem) }
func (f *flaw) Unwrap() error { return f.cause }

// within adds a step to the path of err, as it leaves a field or a collection.
func within(step string, err error) error {
	if err == nil {
		return nil
	}
	f := flawOf(err)
	f.steps = append(f.steps, step)
	return f
}

// Redact hides the text of a codec's error, which may quote the value.
func Redact(err error) error {
	if err == nil {
		return nil
	}
	return flawOf(err)
}

func flawOf(err error) *flaw {
	if f, ok := errors.AsType[*flaw](err); ok {
		return f
	}
	const misfit = "has a stored field %s that does not fit the type %v"
	f := &flaw{cause: err, problem: fmt.Sprintf("met an error of the type %T, whose text may quote the value", err)}
	if e, ok := errors.AsType[*cbor.UnmarshalTypeError](err); ok {
		field := e.StructFieldName[strings.LastIndexByte(e.StructFieldName, '.')+1:]
		f.problem = fmt.Sprintf(misfit, field, e.GoType)
	}
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		f.problem = fmt.Sprintf(misfit, "of "+e.Struct, e.Type) // its Field may contain a map's key
	}
	return f
}
