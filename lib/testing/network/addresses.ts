/** All from a range that is kept for tests, and only ever used inside the cluster's own network namespace. */
export const ADDRESSES = {
  all: '198.18.0.0/15',
  /** The API server's and both nodes'. */
  host: '198.18.0.1',
  pods: '198.18.8.0/22',
  services: '198.19.0.0/16',
  apiService: '198.19.0.1',
  dnsService: '198.19.0.10',
};

export const CLUSTER_DOMAIN = 'cluster.local';
