package testbed

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/aws/karpenter-provider-aws/pkg/apis"
	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func (env *Environment) startControlPlane() error {
	log.SetLogger(logr.Discard())
	testEnv := &envtest.Environment{
		UseExistingCluster:       new(false),
		ControlPlaneStartTimeout: 2 * time.Minute,
		CRDInstallOptions:        envtest.CRDInstallOptions{MaxTime: time.Minute},
	}
	if !env.options.NoKarpenter {
		for _, crd := range apis.CRDs {
			testEnv.CRDs = append(testEnv.CRDs, crd.DeepCopy())
		}
	}
	etcd, err1 := newLauncher(KubernetesBinary("etcd"))
	apiServer, err2 := newLauncher(KubernetesBinary("kube-apiserver"))
	logFile, err3 := env.createLogFile("kube-apiserver")
	if err := errors.Join(err1, err2, err3, env.configureAPIServer(testEnv.ControlPlane.GetAPIServer())); err != nil {
		return err
	}
	testEnv.ControlPlane.Etcd = &envtest.Etcd{Path: etcd.path, DataDir: filepath.Join(env.Dir, "etcd")}
	server := testEnv.ControlPlane.GetAPIServer()
	server.Path, server.Err = apiServer.path, logFile
	if err := env.assignPorts(testEnv.ControlPlane.Etcd, server); err != nil {
		return err
	}
	// SIGKILL is safe because the data is discarded, and etcd's graceful shutdown can take over a minute.
	env.stopCleanups.pushFunc(func() {
		apiServer.killProcess()
		etcd.killProcess()
		_ = testEnv.Stop() // waits for both processes, and returns an error if they have already exited
	})
	config, err := testEnv.Start()
	if err != nil {
		output, _ := os.ReadFile(logFile.Name())
		return fmt.Errorf("start the control plane: %w\n%s", err, output[max(0, len(output)-2000):])
	}
	env.etcdURL, env.servers = testEnv.ControlPlane.Etcd.URL.String(), []launcher{apiServer, etcd}
	env.Config = rest.CopyConfig(config)
	env.Config.QPS, env.Config.WarningHandler = -1, rest.NoWarnings{}
	if env.Kube, err = kubernetes.NewForConfig(env.Config); err != nil {
		return err
	}
	if env.Client, err = client.NewWithWatch(env.Config, client.Options{}); err != nil {
		return err
	}
	operator, err := testEnv.AddUser(envtest.User{Name: fakeaws.RoleARN(string(Operator)), Groups: Operator.listGroups()}, nil)
	if err != nil {
		return err
	}
	kubeconfig, err := operator.KubeConfig()
	if err != nil {
		return err
	}
	env.Kubeconfig = filepath.Join(env.Dir, "kubeconfig")
	return errors.Join(os.WriteFile(env.Kubeconfig, kubeconfig, 0o600), os.WriteFile(env.controllersKubeconfig(), testEnv.KubeConfig, 0o600))
}

// ServerPIDs returns the process IDs of the API server and etcd.
func (env *Environment) ServerPIDs() []int {
	return []int{env.servers[0].readPID(), env.servers[1].readPID()}
}

// assignPorts overrides envtest's ports, which another process can bind before the server has started.
func (env *Environment) assignPorts(etcd *envtest.Etcd, server *envtest.APIServer) (err error) {
	var addresses [3]string
	for i := range addresses {
		var reservation io.Closer
		if addresses[i], reservation, err = reserveAddress(); err != nil {
			return err
		}
		env.stopCleanups.push(reservation.Close)
	}
	etcd.URL = &url.URL{Scheme: "http", Host: addresses[0]}
	etcd.Configure().Set("listen-peer-urls", "http://"+addresses[1])
	listen := &server.ListenAddr
	listen.Address, listen.Port, err = net.SplitHostPort(addresses[2])
	return err
}

func (env *Environment) configureAPIServer(server *envtest.APIServer) error {
	webhook, policy := filepath.Join(env.Dir, "token-webhook.yaml"), filepath.Join(env.Dir, "audit-policy.yaml")
	server.CertDir = filepath.Join(env.Dir, "certificates")
	flags := server.Configure().
		Set("bind-address", "127.0.0.1").
		Set("advertise-address", "127.0.0.1").
		Set("endpoint-reconciler-type", "none").
		Set("authentication-token-webhook-config-file", webhook).
		Set("authentication-token-webhook-version", "v1").
		Set("authentication-token-webhook-cache-ttl", env.options.TokenCacheTTL.String()).
		// TaintNodesByCondition would add a not-ready taint to every new Node, which only the controller manager removes.
		Set("disable-admission-plugins", "ServiceAccount,TaintNodesByCondition")
	if !env.options.Controllers {
		// This plugin adds finalizers that only the controller manager removes.
		flags.Append("disable-admission-plugins", "StorageObjectInUseProtection")
	}
	if !env.options.NoAudit {
		flags.Set("audit-policy-file", policy).Set("audit-log-path", env.auditPath()).Set("audit-log-maxsize", "100000")
	}
	return errors.Join(
		os.Mkdir(server.CertDir, 0o700),
		os.WriteFile(webhook, env.tokenWebhook.buildKubeconfig(), 0o600),
		os.WriteFile(policy, []byte(auditPolicy), 0o600),
		os.WriteFile(env.auditPath(), nil, 0o600),
	)
}

func (env *Environment) controllersKubeconfig() string {
	return filepath.Join(env.Dir, "controllers.kubeconfig")
}

func (env *Environment) createLogFile(name string) (*os.File, error) {
	file, err := os.Create(filepath.Join(env.Dir, name+".log"))
	if err == nil {
		env.stopCleanups.push(file.Close)
	}
	return file, err
}

func (env *Environment) startControllers() error {
	sharedFlags := []string{"--kubeconfig=" + env.controllersKubeconfig(), "--secure-port=0", "--leader-elect=false"}
	managerFlags := []string{"--flex-volume-plugin-dir=" + filepath.Join(env.Dir, "flexvolume")}
	if env.options.HighThroughput {
		sharedFlags = append(sharedFlags, "--kube-api-qps=1000", "--kube-api-burst=1000")
		managerFlags = append(managerFlags, "--controllers=deployment,replicaset,statefulset,disruption,garbagecollector,serviceaccount")
	}
	for name, flags := range map[string][]string{"kube-controller-manager": managerFlags, "kube-scheduler": nil} {
		output, err := env.createLogFile(name)
		if err != nil {
			return err
		}
		cmd := exec.Command(KubernetesBinary(name), slices.Concat(sharedFlags, flags)...)
		cmd.Stderr = output
		stop, err := StartProcess(cmd)
		if err != nil {
			return err
		}
		env.stopCleanups.pushFunc(stop)
	}
	return pollUntil("the controller manager to start", func() (bool, error) {
		_, err := env.Kube.CoreV1().ServiceAccounts(Namespace).Get(ctx, "default", metav1.GetOptions{})
		return err == nil, client.IgnoreNotFound(err)
	})
}

// Apply performs a server-side apply of every document in manifest.
func (env *Environment) Apply(t TB, manifest string) {
	t.Helper()
	requireNoError(t, env.applyManifest(manifest))
}

func (env *Environment) applyManifest(manifest string) error {
	documents := yaml.NewYAMLOrJSONDecoder(strings.NewReader(manifest), 4096)
	for {
		var object unstructured.Unstructured
		err := documents.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && len(object.Object) > 0 {
			err = env.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(&object), client.FieldOwner("testbed"), client.ForceOwnership)
		}
		if err != nil {
			return fmt.Errorf("apply %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
}
