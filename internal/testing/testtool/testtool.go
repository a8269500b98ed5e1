// Package testtool finds the outside programs that tests drive.
package testtool

import (
	"os"
	"os/exec"
	"testing"
)

// Need returns the path of program. If it is not installed, Need skips the
// test and says which Debian package has it; when CI=true it fails the test
// instead, because there a skip would pass unseen.
func Need(t testing.TB, program, debianPackage string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		stop := t.Skipf
		if os.Getenv("CI") == "true" {
			stop = t.Fatalf
		}
		stop("%s is not installed; on Debian or Ubuntu: apt-get install %s", program, debianPackage)
	}
	return path
}
