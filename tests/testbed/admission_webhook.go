package testbed

import (
	"cmp"
	"context"
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
)

// AdmissionWebhook is a validating webhook that the API server calls only for requests from the nodemedic groups.
type AdmissionWebhook struct {
	Name      string // such as guard.example.com
	Operation registrationv1.OperationType
	Resource  string        // a resource of the core API group
	Timeout   time.Duration // defaults to 10 s
	FailOpen  bool
	// Review returns the denial message, or "" to allow the request. Its context is canceled when the API server times out.
	Review func(context.Context, *admissionv1.AdmissionRequest) string
}

// BlockUntilTimeout is a Review function that never responds.
func BlockUntilTimeout(ctx context.Context, _ *admissionv1.AdmissionRequest) string {
	<-ctx.Done()
	return ""
}

// AddWebhook serves hook on loopback until the next Reset, and returns once the API server calls it.
func (env *Environment) AddWebhook(t TB, hook AdmissionWebhook) {
	t.Helper()
	server := httptest.NewUnstartedServer(http.HandlerFunc(hook.serveReview))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.EnableHTTP2 = true
	server.StartTLS()
	env.resetCleanups.pushFunc(func() {
		server.CloseClientConnections()
		server.Close()
	})

	// A second webhook in the same configuration denies one ConfigMap. That denial shows that both webhooks are active.
	barrier := metav1.ObjectMeta{Name: "barrier-" + string(uuid.NewUUID())}
	testWebhook := hook.buildConfiguration(server, "request.userInfo.groups.exists(g, g.startsWith('nodemedic:'))")
	barrierWebhook := AdmissionWebhook{Name: "barrier.example.com", Operation: registrationv1.Create, Resource: "configmaps", FailOpen: true}.
		buildConfiguration(server, "request.name == '"+barrier.Name+"'")
	env.Create(t, &registrationv1.ValidatingWebhookConfiguration{ObjectMeta: barrier, Webhooks: []registrationv1.ValidatingWebhook{testWebhook, barrierWebhook}})
	WaitUntil(t, "webhook "+hook.Name+" to be active", func() bool {
		dryRun := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
		_, err := env.Kube.CoreV1().ConfigMaps(metav1.NamespaceSystem).Create(ctx, &corev1.ConfigMap{ObjectMeta: barrier}, dryRun)
		return err != nil && strings.Contains(err.Error(), "denied the request")
	})
}

func (h AdmissionWebhook) buildConfiguration(server *httptest.Server, condition string) registrationv1.ValidatingWebhook {
	policy := registrationv1.Fail
	if h.FailOpen {
		policy = registrationv1.Ignore
	}
	return registrationv1.ValidatingWebhook{
		Name: h.Name,
		ClientConfig: registrationv1.WebhookClientConfig{
			URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
		},
		Rules: []registrationv1.RuleWithOperations{{
			Operations: []registrationv1.OperationType{h.Operation},
			Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{h.Resource}},
		}},
		MatchConditions:         []registrationv1.MatchCondition{{Name: "match", Expression: condition}},
		FailurePolicy:           &policy,
		TimeoutSeconds:          new(int32(cmp.Or(h.Timeout, 10*time.Second).Seconds())),
		SideEffects:             new(registrationv1.SideEffectClassNone),
		AdmissionReviewVersions: []string{"v1"},
	}
}

func (h AdmissionWebhook) serveReview(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	denial := "denied by the barrier webhook"
	if !strings.HasPrefix(review.Request.Name, "barrier-") {
		denial = h.Review(r.Context(), review.Request)
	}
	review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: denial == "", Result: &metav1.Status{Message: denial}}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review)
}
