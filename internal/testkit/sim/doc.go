// Package sim tests the promises of docs/promises.md in a seeded simulation.
//
// Several processes share two memory servers and one database, in the virtual time
// of testing/synctest. Each reaches the servers over a link that delays, drops and
// fails requests. Servers go back to old snapshots. Callers read, write, leave and
// die. All that they see goes into a history, and after the run one check for each
// promise reads it.
//
// The simulation uses only the public API. To extend it, add an option to scenario,
// an action to process.act, and a check to checks. Then add a row to guards, to show
// that the check can fail.
package sim
