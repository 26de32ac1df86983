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
	*flag.FlagSet
	rest           []string
	json           bool
	stdout, stderr io.Writer
}

// parse returns the named arguments. Flags may come before, between or after them.
// A last name that ends in "..." stands for one argument or more.
func (c *call) parse(names ...string) (args []string, err error) {
	c.SetOutput(io.Discard)
	rest, literal := c.rest, []string(nil)
	if i := slices.Index(rest, "--"); i >= 0 {
		rest, literal = rest[:i], rest[i+1:]
	}
	for err = c.Parse(rest); err == nil && c.NArg() > 0; err = c.Parse(c.Args()[1:]) {
		args = append(args, c.Arg(0))
	}
	synopsis := fmt.Sprintf("bestby %s %s [flags]", c.Name(), strings.Join(names, " "))
	repeats := strings.HasSuffix(names[len(names)-1], "...")
	switch args = append(args, literal...); {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprintln(c.stdout, "Usage:", synopsis)
		c.SetOutput(c.stdout)
		c.PrintDefaults()
	case err != nil:
		err = failure{err, exitUsage}
	case len(args) < len(names), len(args) > len(names) && !repeats:
		err = failf(exitUsage, "usage: %s", synopsis)
	}
	return args, err
}

// highControls are obeyed by terminals, and not escaped by encoding/json.
var highControls = regexp.MustCompile(`[\x7f-\x9f]`)

// print writes result as JSON, or else the table that forPeople writes.
func (c *call) print(result any, forPeople func(w io.Writer)) error {
	if c.json {
		text, err := json.Marshal(result)
		if err == nil {
			_, err = fmt.Fprintln(c.stdout, highControls.ReplaceAllStringFunc(string(text), func(c string) string { return fmt.Sprintf(`\u%04x`, []rune(c)[0]) }))
		}
		return err
	}
	table := tabwriter.NewWriter(c.stdout, 0, 0, 2, ' ', 0)
	forPeople(table)
	return table.Flush()
}

// credentials are what an error may quote of a URL in the wrong place.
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
