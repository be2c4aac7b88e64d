"""A package whose task modules import no service. Run it with `taskservice run billing.app:create_service`."""
