package jobs_test

import (
	"net"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/jobs/jobstest"
)

func freePort() string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	must(0, listener.Close())
	return port
}

func startPrimary(t *testing.T) (_ *jobstest.Redis, port string) {
	port = freePort()
	return jobstest.StartRedis(t, "--port", port, "--repl-diskless-sync-delay", "0"), port
}

func awaitReplicas(t *testing.T, primary *jobstest.Redis, n int) {
	t.Helper()
	jobstest.Eventually(t, "the replicas have joined", func() bool {
		return strings.Count(primary.Client.Info(t.Context(), "replication").Val(), "state=online") == n
	})
}
