//go:build deploy

package deploy

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
)

// serveAccessEntries serves the EKS access entry API, which moto lacks. The functions depend on the entries, so an apply cannot
// exclude them.
func serveAccessEntries(t *testing.T) (url string) {
	var entries sync.Map
	writeEntry := func(w http.ResponseWriter, cluster, role string) {
		request, found := entries.Load(role)
		if !found {
			http.Error(w, `{"__type":"ResourceNotFoundException"}`, http.StatusNotFound)
			return
		}
		fmt.Fprintf(w, `{"accessEntry":{"clusterName":%q,"createdAt":0,"modifiedAt":0,%s}`, cluster, request.([]byte)[1:])
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /clusters/{cluster}/access-entries", func(w http.ResponseWriter, r *http.Request) {
		request, _ := io.ReadAll(r.Body)
		role := decodeJSON[struct{ PrincipalArn string }](t, request).PrincipalArn
		entries.Store(role, request)
		writeEntry(w, r.PathValue("cluster"), role)
	})
	mux.HandleFunc("GET /clusters/{cluster}/access-entries/{role}", func(w http.ResponseWriter, r *http.Request) {
		writeEntry(w, r.PathValue("cluster"), r.PathValue("role"))
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}
