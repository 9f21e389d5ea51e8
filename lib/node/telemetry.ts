/** What the controllers count for operators. */
export interface Telemetry {
  /** A pod left Pending, so long after it was created. */
  podStarted(seconds: number): void;
  tokenRetried(): void;
  apiRetried(): void;
  providerCalled(method: string, seconds: number): void;
  providerFailed(method: string): void;
}
