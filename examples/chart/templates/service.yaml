apiVersion: v1
kind: Service
metadata:
  name: {{ quote .Release.Name }}
spec:
  selector:
    app: {{ quote .Release.Name }}
  ports:
    # Istio treats a port as HTTP, and so runs HTTP filters on it, by this name.
    - name: http
      port: 8080
      targetPort: {{ include "idemgate-policy.targetPort" .Subcharts.idemgate }}
