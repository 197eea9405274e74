package testbed

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

const (
	tokenPrefix   = "k8s-aws-v1."
	tokenLifetime = 15 * time.Minute
	clusterHeader = "x-k8s-aws-id"
	stsHost       = "sts." + Region + ".amazonaws.com"
	// The API server caches a valid token for this long, regardless of the webhook's cache TTL.
	serverTokenCacheTTL = 10 * time.Second
)

// tokenWebhook authenticates tokens as EKS does, but verifies the signature locally instead of calling STS.
type tokenWebhook struct {
	server *httptest.Server
	hosts  []string

	mu                  sync.Mutex
	revokedBefore       time.Time
	lastAccepted        time.Time
	proxyRejectsRevoked bool
}

func startTokenWebhook(awsURL string) *tokenWebhook {
	w := &tokenWebhook{hosts: []string{stsHost, strings.TrimPrefix(awsURL, "http://")}}
	w.server = httptest.NewServer(w)
	return w
}

func (w *tokenWebhook) buildKubeconfig() []byte {
	return fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Config", "current-context": "eks",
"clusters": [{"name": "eks", "cluster": {"server": %q}}], "contexts": [{"name": "eks", "context": {"cluster": "eks"}}]}`, w.server.URL)
}

func (w *tokenWebhook) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	var review authenticationv1.TokenReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(out, err.Error(), http.StatusBadRequest)
		return
	}
	if role, err := w.verifyToken(review.Spec.Token); err != nil {
		review.Status.Error = err.Error()
	} else {
		review.Status.Authenticated = true
		review.Status.User = authenticationv1.UserInfo{Username: fakeaws.RoleARN(string(role)), Groups: role.listGroups()}
		w.mu.Lock()
		w.lastAccepted = time.Now()
		w.mu.Unlock()
	}
	out.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(out).Encode(review)
}

var errRevoked = errors.New("the token was revoked")

func (w *tokenWebhook) verifyToken(token string) (Role, error) {
	encoded, prefixed := strings.CutPrefix(token, tokenPrefix)
	decoded, err := base64.RawURLEncoding.DecodeString(encoded)
	if !prefixed || err != nil {
		return "", errors.New("the token is not " + tokenPrefix + " followed by base64")
	}
	presigned, err := url.Parse(string(decoded))
	if err != nil {
		return "", err
	}
	query := presigned.Query()
	keyID, _, _ := strings.Cut(query.Get("X-Amz-Credential"), "/")
	role, signature := Role(fakeaws.ParseRole(keyID)), query.Get("X-Amz-Signature")
	signed, dateErr := time.Parse("20060102T150405Z", query.Get("X-Amz-Date"))
	expires, expiresErr := strconv.Atoi(query.Get("X-Amz-Expires"))
	query.Del("X-Amz-Signature")
	presigned.RawQuery = query.Encode()
	expected, err := presignURL(role, ClusterName, *presigned, signed)

	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case err != nil:
		return role, err
	case !slices.Contains(w.hosts, presigned.Host) || query.Get("Action") != "GetCallerIdentity":
		return role, fmt.Errorf("the token presigns action %q on host %s, expected GetCallerIdentity on STS", query.Get("Action"), presigned.Host)
	case expiresErr != nil || expires < 0 || expires > 900:
		return role, errors.New("X-Amz-Expires is missing or out of range")
	case dateErr != nil || time.Since(signed).Abs() > tokenLifetime:
		return role, errors.New("the token has expired")
	case expected.Query().Get("X-Amz-Signature") != signature:
		return role, errors.New("the signature does not match this key, region and cluster")
	case signed.Before(w.revokedBefore):
		return role, errRevoked
	case role.listGroups() == nil:
		return role, fmt.Errorf("role %s has no access entry", role)
	}
	return role, nil
}

func presignURL(role Role, cluster string, target url.URL, signingTime time.Time) (*url.URL, error) {
	id, secret := fakeaws.Credentials(string(role))
	request := &http.Request{Method: http.MethodGet, URL: &target, Header: http.Header{}}
	request.Header.Set(clusterHeader, cluster)
	signed, _, err := v4.NewSigner().PresignHTTP(ctx, aws.Credentials{AccessKeyID: id, SecretAccessKey: secret},
		request, fmt.Sprintf("%x", sha256.Sum256(nil)), "sts", Region, signingTime)
	if err != nil {
		return nil, err
	}
	return url.Parse(signed)
}

// SignToken returns an EKS token for role and cluster, signed at signingTime.
func SignToken(t TB, role Role, cluster string, signingTime time.Time) string {
	t.Helper()
	signed, err := presignURL(role, cluster, url.URL{
		Scheme: "https", Host: stsHost, Path: "/", RawQuery: "Action=GetCallerIdentity&Version=2011-06-15&X-Amz-Expires=60",
	}, signingTime)
	requireNoError(t, err)
	return tokenPrefix + base64.RawURLEncoding.EncodeToString([]byte(signed.String()))
}

// RevokeTokens makes every token signed so far fail with a 401. With an APIProxy it blocks for under a
// second; otherwise for up to eleven, until the API server's token cache has expired.
func (env *Environment) RevokeTokens() {
	w := env.tokenWebhook
	w.mu.Lock()
	// X-Amz-Date has a resolution of one second.
	w.revokedBefore = time.Now().Truncate(time.Second).Add(time.Second)
	wait := time.Until(w.revokedBefore)
	if !w.proxyRejectsRevoked {
		wait = max(wait, time.Until(w.lastAccepted.Add(serverTokenCacheTTL+time.Second)))
	}
	w.mu.Unlock()
	time.Sleep(wait)
}

func (w *tokenWebhook) resetRevocation() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.revokedBefore, w.proxyRejectsRevoked = time.Time{}, false
}

func (w *tokenWebhook) markProxied() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.proxyRejectsRevoked = true
}
