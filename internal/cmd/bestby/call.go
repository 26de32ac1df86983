package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
)

// A call is one command's arguments and output.
type call struct {
	flags          *flag.FlagSet
	args           []string // all that follows the command's name
	json           bool
	stdout, stderr io.Writer
}

// parse returns the named arguments. Flags may come before, between or after them.
// A last name that ends in "..." stands for one argument or more.
func (c *call) parse(names ...string) ([]string, error) {
	synopsis := fmt.Sprintf("bestby %s %s [flags]", c.flags.Name(), strings.Join(names, " "))
	repeats := strings.HasSuffix(names[len(names)-1], "...")
	args, err := c.takeFlags()
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprintln(c.stdout, "Usage:", synopsis)
		c.flags.SetOutput(c.stdout)
		c.flags.PrintDefaults()
		return nil, err
	case err != nil:
		return nil, failure{err, exitUsage}
	case len(args) < len(names), len(args) > len(names) && !repeats:
		return nil, failf(exitUsage, "usage: %s", synopsis)
	}
	return args, nil
}

// takeFlags sets the flags, and returns the other arguments. Nothing after -- is a flag.
func (c *call) takeFlags() (others []string, err error) {
	c.flags.SetOutput(io.Discard)
	rest, afterDashes := c.args, []string(nil)
	if i := slices.Index(rest, "--"); i >= 0 {
		rest, afterDashes = rest[:i], rest[i+1:]
	}
	for { // Parse stops at the first argument that is not a flag
		if err := c.flags.Parse(rest); err != nil {
			return nil, err
		}
		if c.flags.NArg() == 0 {
			return append(others, afterDashes...), nil
		}
		others, rest = append(others, c.flags.Arg(0)), c.flags.Args()[1:]
	}
}

// print writes result as JSON, or else the table that forPeople writes.
func (c *call) print(result any, forPeople func(w io.Writer)) error {
	if c.json {
		return c.printJSON(result)
	}
	table := tabwriter.NewWriter(c.stdout, 0, 0, 2, ' ', 0)
	forPeople(table)
	return table.Flush()
}

// highControls are characters that terminals obey, and that encoding/json does not escape.
var highControls = regexp.MustCompile(`[\x7f-\x9f]`)

func (c *call) printJSON(result any) error {
	text, err := json.Marshal(result)
	if err != nil {
		return err
	}
	escape := func(control string) string { return fmt.Sprintf(`\u%04x`, []rune(control)[0]) }
	_, err = fmt.Fprintln(c.stdout, highControls.ReplaceAllStringFunc(string(text), escape))
	return err
}

// credentials finds the password of a URL. An error can quote one that was given in
// the wrong place, such as for a file's name.
var credentials = regexp.MustCompile(`(://).*(@)|(password=)[^&]*`)

// complain prints one line, with no password and nothing that a terminal obeys.
func (c *call) complain(err error) {
	words := strings.FieldsFunc(err.Error(), func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	fmt.Fprintln(c.stderr, "bestby:", credentials.ReplaceAllString(strings.Join(words, " "), "$1$3***$2"))
}

// printable quotes text unless it is plain.
func printable(text string) string {
	if quoted := strconv.Quote(text); len(quoted) != len(text)+2 || strings.Contains(text, " ") {
		return quoted
	}
	return text
}

func byteSize(n int64) string {
	size, unit := float64(n), 0
	for ; size >= 1024 && unit < 4; unit++ {
		size /= 1024
	}
	return fmt.Sprintf("%.*f %s", min(unit, 1), size, []string{"B", "KiB", "MiB", "GiB", "TiB"}[unit])
}
