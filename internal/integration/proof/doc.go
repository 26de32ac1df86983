// Package proof holds the tests that need several real processes, injected faults
// or large sizes. They are short by default; CONTRIBUTING.md lists the flags.
package proof
