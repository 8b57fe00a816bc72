package valkey

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"
)

// info holds the fields of a reply to INFO, which works even where CONFIG is disabled, or of a similar command.
type info map[string]string

func (c *conn) readInfo(deadline time.Time) (info, error) {
	reply, err := c.runCommand(deadline, "INFO", "server", "memory", "persistence", "replication", "cluster")
	if isServerError(err) {
		// A server before 7.0 accepts only one section. checkUsable then reports its version.
		reply, err = c.runCommand(deadline, "INFO")
	}
	text, err := redis.String(reply, err)
	return parseFields(text, "\n", ":"), err
}

func parseFields(text, fieldSeparator, valueSeparator string) info {
	fields := info{}
	for field := range strings.SplitSeq(text, fieldSeparator) {
		if name, value, ok := strings.Cut(field, valueSeparator); ok {
			fields[name] = strings.TrimSpace(value)
		}
	}
	return fields
}

func (i info) parseInt(name string) int64 {
	number, _ := strconv.ParseInt(i[name], 10, 64)
	return number
}

func (i info) versionAtLeast(name string, minMajor, minMinor int) bool {
	var major, minor int
	_, err := fmt.Sscanf(i[name], "%d.%d", &major, &minor)
	return err == nil && (major > minMajor || (major == minMajor && minor >= minMinor))
}

func (i info) isSentinel() bool {
	return i["redis_mode"] == "sentinel" || i["server_mode"] == "sentinel"
}

// checkUsable returns an error if the server can serve no operation.
func (i info) checkUsable() error {
	switch {
	case !i.versionAtLeast("redis_version", 7, 0):
		return fmt.Errorf("version %s is too old: Redis 7.0 or Valkey is needed", i["redis_version"])
	case i["role"] != "master":
		return errors.New("it is a replica, not the primary")
	case i["loading"] == "1":
		return errors.New("it is loading its data")
	}
	return nil
}

// checkEviction returns an error if the server may evict live records.
func (i info) checkEviction() error {
	policy, reported := i["maxmemory_policy"]
	switch {
	case policy == "noeviction" || i["maxmemory"] == "0":
		return nil
	case !reported:
		return errors.New("INFO does not report whether it evicts keys: make sure that it does not, then set store.allowEviction")
	}
	return fmt.Errorf("its maxmemory-policy %s can evict live records: set it to noeviction, or set store.allowEviction", policy)
}

// checkPersistence returns an error if a crash of the server or its machine can lose acknowledged writes.
// config is the reply to CONFIG GET, and is empty if that command is unavailable.
func (i info) checkPersistence(config info) error {
	const remedy = ", add a replica, or set store.allowVolatile"
	switch fsync := config["appendfsync"]; {
	case i["aof_enabled"] != "1":
		return errors.New("it has neither an append-only file nor a replica, so a restart loses records: set appendonly yes and appendfsync always" + remedy)
	case fsync != "" && fsync != "always":
		return fmt.Errorf("with appendfsync %s and no replica, a crash loses the latest records: set appendfsync always"+remedy, fsync)
	case config["no-appendfsync-on-rewrite"] == "yes":
		return errors.New("with no replica, a crash during a rewrite loses the latest records: set no-appendfsync-on-rewrite no" + remedy)
	}
	return nil
}

// countReplicasAt counts the online replicas that have acknowledged offset.
func (i info) countReplicasAt(offset int64) int {
	count := 0
	for n := range i.parseInt("connected_slaves") {
		replica := parseFields(i["slave"+strconv.FormatInt(n, 10)], ",", "=")
		if replica["state"] == "online" && replica.parseInt("offset") >= offset {
			count++
		}
	}
	return count
}
