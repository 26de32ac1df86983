package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/bestby-go/bestby/ttl"
)

func presets(_ context.Context, c *call) error {
	args, err := c.parse("FILE")
	if err != nil {
		return err
	}
	all, err := ttl.Load(args[0])
	if err != nil {
		return failure{err, exitProblem}
	}
	type row struct {
		Name     string     `json:"name"`
		Policy   ttl.Policy `json:"policy"`
		Deadline time.Time  `json:"deadline,omitzero"`
	}
	var rows []row
	now := time.Now().Truncate(time.Second)
	for _, name := range all.Names() {
		policy, _ := all.Get(name) // cannot fail for a name from Names
		rows = append(rows, row{name, policy, policy.Deadline(now)})
	}
	return c.print(rows, func(w io.Writer) {
		fmt.Fprintln(w, "PRESET\tPOLICY\tNEXT DEADLINE")
		for _, r := range rows {
			fmt.Fprintf(w, "%s\t%v\t%s\n", printable(r.Name), r.Policy, describeTime(r.Deadline))
		}
	})
}

func describeTime(t time.Time) string {
	switch {
	case t.IsZero():
		return "never"
	case t.Before(time.Now()):
		return t.Format(time.RFC3339Nano) + " (past)"
	}
	return t.Format(time.RFC3339Nano)
}
