//! No spelling of a request passes a guard, and no valid edit refuses a valid request.
