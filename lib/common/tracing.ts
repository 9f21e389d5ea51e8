import { type Attributes, SpanStatusCode, trace } from '@opentelemetry/api';
import { messageOf } from './logger.js';

const tracer = trace.getTracer('podferry');

/** Runs `work` in a span under the active one. It records nothing until the host program installs OpenTelemetry. */
export function inSpan<T>(name: string, attributes: Attributes, work: () => Promise<T>): Promise<T> {
  return tracer.startActiveSpan(name, { attributes }, async (span) => {
    try {
      return await work();
    } catch (error) {
      span.setStatus({ code: SpanStatusCode.ERROR, message: messageOf(error) });
      throw error;
    } finally {
      span.end();
    }
  });
}
