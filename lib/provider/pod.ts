import type { V1Container, V1Pod } from '@kubernetes/client-node';

/** A Kubernetes type as it travels: plain JSON, with timestamps as RFC 3339 strings. */
export type Wire<T> = T extends Date ? string : T extends object ? { [K in keyof T]: Wire<T[K]> } : T;

/** A Pod as the API server sent it. It is shared, so never change it. */
export type Pod = Wire<V1Pod> & {
  metadata: { uid: string; namespace: string; name: string };
  spec: object;
};

/** One container of a Pod's spec. */
export type Container = Wire<V1Container>;

/** Names a pod. Key everything by `uid`: a name can be reused at once. */
export interface PodRef {
  uid: string;
  namespace: string;
  name: string;
  /** The Pod itself, while it is still known. */
  pod?: Pod;
}

/** A pod with nothing left to look up. It holds secrets, so keep it out of logs and command lines. */
export interface ResolvedPod extends PodRef {
  /** The Pod, for what needs no resolving: resources, ports, probes, hooks, annotations. */
  pod: Pod;
  /** The policy to apply, which a node's settings may make differ from the Pod's. */
  restartPolicy: 'Always' | 'OnFailure' | 'Never';
  /** In the order in which they start, sidecars included. */
  initContainers: ResolvedContainer[];
  containers: ResolvedContainer[];
  /** Added by `kubectl debug`. Only for a provider with the `ephemeralContainers` feature. */
  ephemeralContainers?: ResolvedContainer[];
  /** The volumes that some container mounts. */
  volumes: ResolvedVolume[];
  /** Registry credentials from `imagePullSecrets`, in the Pod's order. */
  pullCredentials: PullCredential[];
  network?: NetworkRequest;
}

/** What a pod is to get through `Provider.podNetwork`. Set only for a provider with the matching feature. */
export interface NetworkRequest {
  /** `cluster`: an address, Services and DNS of the cluster. `host`: the network of the machine that it runs on. */
  mode: 'host' | 'cluster';
  /** The API server's host in the pod's variables, if on the host's network the pod needs a relay to reach it. */
  apiServerHost?: string;
}

/** A container whose env, arguments and mounts are final: pass them on as data, never through a shell. */
export interface ResolvedContainer {
  name: string;
  image: string;
  /** Replaces the image's entrypoint and discards its default arguments. Empty means not set. */
  command: string[];
  /** Replaces the image's default arguments. Empty means not set. */
  args: string[];
  /** Laid over the image's env. An empty value is a value. */
  env: Record<string, string>;
  workingDir?: string;
  mounts: Mount[];
  /** For an ephemeral container: the container whose processes it sees. */
  targetContainer?: string;
  /**
   * Random text that stands for the pod's IP in `env`, `command`, `args` and `subPath`; replace it with `withPodIP`.
   * Set only for a provider with the `latePodIP` feature, on a container that asks for the address.
   */
  podIPMarker?: string;
}

/** Where a container sees a volume. */
export interface Mount {
  /** The name of one of the pod's volumes. */
  volume: string;
  path: string;
  /** A relative path without `..` inside the volume; `subPathExpr` arrives here, expanded. */
  subPath?: string;
  readOnly: boolean;
}

/** One file of a volume. */
export interface VolumeFile {
  /** Relative, without `..`; it may hold folders. */
  path: string;
  /** Pods that use one Secret or ConfigMap share these bytes, so never change them. */
  data: Uint8Array;
  mode: number;
  /** For a token: when it stops being valid. A newer one comes through `updatePod` before then. */
  expiresAt?: string;
}

/** The whole content of a secret, configMap, downwardAPI or projected volume. */
export interface FilesVolume {
  kind: 'files';
  name: string;
  files: VolumeFile[];
}

/** A volume of a kind that the provider declared. The provider decides which host paths and claims to allow. */
export type ResolvedVolume =
  | FilesVolume
  | { kind: 'emptyDir'; name: string; memory: boolean; sizeLimitBytes?: number }
  | { kind: 'hostPath'; name: string; path: string; type: string }
  | {
      kind: 'claim';
      name: string;
      claimName: string;
      /** Absent if the node may not read claims, or the volume is of another kind. */
      source?: ClaimSource;
    };

/** What a claim is bound to: a volume from `createVolume`, a `hostPath` or `local` folder, or nothing yet, and why. */
export type ClaimSource =
  { kind: 'created'; handle: string } | { kind: 'path'; path: string } | { kind: 'unbound'; message: string };

/** A PersistentVolumeClaim that needs storage. Key everything by `uid`: a name can be reused at once. */
export interface VolumeRequest {
  uid: string;
  namespace: string;
  name: string;
  /** The size that it asks for. */
  bytes: number;
}

/** Storage that a provider made for a claim. */
export interface CreatedVolume {
  /** Names it to the provider from now on, in pods and in `deleteVolume`. At most 128 characters, and no secret. */
  handle: string;
  /** Where people find the data. Shown on the PersistentVolume. */
  location?: string;
}

/** Names a volume by the UID of the claim that it was made for, and its handle. */
export interface VolumeRef {
  uid: string;
  handle: string;
}

/** A credential for the images under `registry`. */
export interface PullCredential {
  /** `host[:port][/path]` without a scheme. Each label of the host may hold `*`. */
  registry: string;
  username: string;
  password: string;
}

/** What changed since a pod was handed over. Each entry is whole, and replaces the one of the same name. */
export interface PodUpdate {
  /** To be swapped in atomically, under running containers too. */
  volumes: FilesVolume[];
  /** For each container's next start. A running one keeps what it has, unless its image changed (`imageChanges`). */
  containers: ResolvedContainer[];
  /** Ephemeral containers, each to be started once. */
  ephemeralContainers?: ResolvedContainer[];
  /** The Pod as it is now, when an image changed or an ephemeral container was added. */
  pod?: Pod;
  /** Replaces the pod's registry credentials, for images that are not pulled yet. */
  pullCredentials?: PullCredential[];
}
