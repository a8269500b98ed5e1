package postgres

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// connectTimeout lets a broker find its way back before its peers give up on it.
const connectTimeout = 3 * time.Second

// errBadURL stands in for the parser's errors, which may quote the password.
var errBadURL = errors.New("the database URL is not of the form postgres://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE, " +
	"or has an option that is wrong or names a missing file; in a password, write @ / ? # % as %40 %2F %3F %23 %25")

// Name returns what a Store at url would be called: the URL without its user,
// password and options. It does not connect.
func Name(url string) (string, error) {
	_, name, err := parse(url)
	return name, err
}

func parse(url string) (config *pgx.ConnConfig, name string, err error) {
	scheme, rest, _ := strings.Cut(url, "://")
	scheme = strings.ToLower(scheme)
	if scheme != "postgres" && scheme != "postgresql" {
		return nil, "", errBadURL
	}
	// A password with one of these in it would pass in part for a host or a database.
	if at := strings.LastIndex(rest, "@"); at >= 0 && strings.ContainsAny(rest[:at], "@/?#") {
		return nil, "", errBadURL
	}
	config, err = pgx.ParseConfig(scheme + "://" + rest)
	if err != nil {
		return nil, "", errBadURL
	}
	if strings.Contains(config.Host+config.Database+config.RuntimeParams["search_path"], "=") || strings.Contains(config.User, ":") {
		// That is a password behind a mistyped separator.
		return nil, "", errBadURL
	}
	if err := checkOptions(config, url); err != nil {
		return nil, "", err
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	if _, named := config.RuntimeParams["application_name"]; !named {
		config.RuntimeParams["application_name"] = "keepwatch"
	}

	name = fmt.Sprintf("postgres://%s/%s", net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port))), config.Database)
	if strings.HasPrefix(config.Host, "/") {
		name = fmt.Sprintf("postgres:///%s?host=%s", config.Database, config.Host)
	}
	if path := config.RuntimeParams["search_path"]; path != "" {
		name += " (schema " + path + ")"
	}
	return config, name, nil
}

// checkOptions refuses the options that pgx does not know. It would send them to the
// server as settings, and the server would refuse the connection.
func checkOptions(config *pgx.ConnConfig, url string) error {
	for _, option := range slices.Sorted(maps.Keys(config.RuntimeParams)) {
		switch option {
		case "application_name", "options", "search_path":
		case "client_encoding", "timezone": // every connection sets its own
			delete(config.RuntimeParams, option)
		default:
			which := "an option, " + strconv.Quote(option) + ","
			if strings.Contains(url, "password=") { // it may be the rest of a password with & in it
				which = "an option"
			}
			return fmt.Errorf("the database URL has %s that keepwatch does not take; the usual ones are sslmode, sslrootcert, "+
				"sslcert, sslkey, connect_timeout, target_session_attrs, application_name and search_path", which)
		}
	}
	return nil
}
