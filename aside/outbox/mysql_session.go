package outbox

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
)

// withMySQLSession lends use a connection whose settings suit the outbox, and restores
// the application's settings afterwards.
func withMySQLSession(ctx context.Context, db *sql.DB, use func(context.Context, session) error) error {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	changes, err := settingsToChange(ctx, conn)
	if err != nil {
		return err
	}
	for _, c := range changes {
		defer restoreSetting(ctx, conn, c.undo)
		if _, err := conn.ExecContext(ctx, c.do); err != nil {
			return fmt.Errorf("%s: %w", c.do, err)
		}
	}
	return use(ctx, conn)
}

type settingChange struct{ do, undo string }

// settingsToChange finds nothing on a connection with the server's defaults.
func settingsToChange(ctx context.Context, conn *sql.Conn) (changes []settingChange, err error) {
	// MariaDB runs only the first comment, and MySQL only the second.
	const read = "SELECT @@autocommit, @@sql_safe_updates, /*M! @@tx_isolation */ /*!50720 @@transaction_isolation */"
	var autocommit, safeUpdates bool
	var isolation string
	if err := conn.QueryRowContext(ctx, read).Scan(&autocommit, &safeUpdates, &isolation); err != nil {
		return nil, err
	}
	if !autocommit { // a read would keep its snapshot, and a delete its locks
		changes = append(changes, settingChange{"SET autocommit = 1", "SET autocommit = 0"})
	}
	if safeUpdates { // it refuses a delete by a join
		changes = append(changes, settingChange{"SET sql_safe_updates = 0", "SET sql_safe_updates = 1"})
	}
	if isolation == "READ-UNCOMMITTED" { // a key would be invalidated before its commit
		const set = "SET SESSION TRANSACTION ISOLATION LEVEL "
		changes = append(changes, settingChange{set + "REPEATABLE READ", set + "READ UNCOMMITTED"})
	}
	return changes, nil
}

// restoreSetting closes a connection that it cannot restore, so that the application never gets it.
func restoreSetting(ctx context.Context, conn *sql.Conn, statement string) {
	if _, err := conn.ExecContext(ctx, statement); err != nil {
		_ = conn.Raw(func(any) error { return driver.ErrBadConn })
	}
}
